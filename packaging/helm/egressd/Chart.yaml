apiVersion: v2
name: egressd
description: Decides where the pods of AI agents and CI runners may connect
version: 0.1.0
kubeVersion: ">=1.30.0-0"
