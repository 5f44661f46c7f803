apiVersion: v2
name: maybed
description: A daemon that serves named membership filters, as one node or as groups of three
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep before a stop, since the image has no program to run for it.
kubeVersion: ">=1.30.0-0"
