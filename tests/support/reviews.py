"""AdmissionReviews, for what no API server would send or for sending faster than one can."""


def review(operation, new=None, old=None, **fields):
    subject = new or old
    request = {
        "uid": "1",
        "kind": {"group": "", "version": "v1", "kind": subject["kind"]},
        "resource": {"group": "", "version": "v1", "resource": f"{subject['kind'].lower()}s"},
        "operation": operation,
        "userInfo": {"username": "someone"},
        "object": new,
        "oldObject": old,
    }
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": request | fields,
    }


def eviction(pod, namespace="shop", user="someone", **body):
    """As the API server sends one: it names the Pod, and never its node."""
    manifest = {"kind": "Eviction", "metadata": {"name": pod, "namespace": namespace}, **body}
    return review(
        "CREATE",
        manifest,
        kind={"group": "policy", "version": "v1", "kind": "Eviction"},
        resource={"group": "", "version": "v1", "resource": "pods"},
        subResource="eviction",
        name=pod,
        namespace=namespace,
        userInfo={"username": user},
    )
