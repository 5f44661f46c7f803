# For callers. Any ready node takes any request.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "maybed.name" . }}
  labels: {{- include "maybed.labels" . | nindent 4 }}
spec:
  selector: {{- include "maybed.labels" . | nindent 4 }}
  ports:
    - { name: maybed, port: 8673, targetPort: maybed }
    - { name: http, port: 8674, targetPort: http }
---
# Gives each node a name. Nodes must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "maybed.name" . }}-nodes
  labels: {{- include "maybed.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "maybed.labels" . | nindent 4 }}
  ports:
    - { name: maybed, port: 8673, targetPort: maybed }
    {{- if .Values.groups }}
    - { name: redis-cluster, port: 18673, targetPort: redis-cluster }
    {{- end }}
