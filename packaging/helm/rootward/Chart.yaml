apiVersion: v2
name: rootward
description: An eBPF profiler on every node, which names samples after their pods and workloads
type: application
version: 0.1.0
appVersion: 0.1.0
