{{- range $group := until (int .Values.groups) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "maybed.name" $ }}-{{ $group }}
  labels: {{- include "maybed.groupLabels" (list $ $group) | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "maybed.groupLabels" (list $ $group) | nindent 6 }}
{{- end }}
