{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "maybed.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "maybed.secret" . }}
  labels: {{- include "maybed.labels" . | nindent 4 }}
data:
  {{- range list "password" "read_only_password" "cluster_password" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
