"""Webhooks that do nothing: `python -m tests.bench.peers fastapi|kopf PORT CERTIFICATE KEY`."""

import socket
import ssl
import sys

import msgspec


class _Request(msgspec.Struct):
    uid: str


class _Review(msgspec.Struct):
    request: _Request


def with_fastapi(port, certificate, key):
    """On nodeward's own uvicorn settings and event loop."""
    import uvloop
    from fastapi import FastAPI, Request, Response

    from webhook._server.listener import Listener

    decode = msgspec.json.Decoder(_Review).decode
    app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})

    @app.post("/validate")
    async def validate(request: Request):
        response = {"uid": decode(await request.body()).request.uid, "allowed": True}
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": response,
        }
        return Response(msgspec.json.encode(review), media_type="application/json")

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    uvloop.run(Listener(app, [socket.create_server(("127.0.0.1", port))], tls).listen())


def with_kopf(port, certificate, key):
    import kopf

    @kopf.on.startup()
    def configure(settings, **_):
        settings.posting.enabled = False
        settings.admission.server = kopf.WebhookServer(
            addr="127.0.0.1", port=port, certfile=certificate, pkeyfile=key
        )

    @kopf.on.validate("", "v1", "nodes", id="validate")
    async def validate(**_):
        pass

    kopf.run(standalone=True, clusterwide=True)


if __name__ == "__main__":
    name, port, *files = sys.argv[1:]
    {"fastapi": with_fastapi, "kopf": with_kopf}[name](int(port), *files)
