apiVersion: v2
name: nodeward
description: Warns before a node change takes a Kubernetes Service's last entry node
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.21.0-0" # EndpointSlice v1
