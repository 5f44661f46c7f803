{{- $passwords := include "maybed.passwords" . | fromYamlArray }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secret) }}
{{- if and .Values.tls.ca (not .Values.tls.secret) }}{{ fail "tls.ca needs tls.secret" }}{{ end }}
{{- /* A single node is the first of group 0, so that it keeps its volume when it becomes a group. */}}
{{- range $group := until (int (max 1 .Values.groups)) }}
{{- $labels := include "maybed.groupLabels" (list $ $group) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "maybed.name" $ }}-{{ $group }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ include "maybed.name" $ }}-nodes
  replicas: {{ if $.Values.groups }}3{{ else }}1{{ end }}
  # A group forms only once all its nodes run. Upgrades still go one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      # A Service named maybed would otherwise set MAYBED_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # For the last snapshot. Being killed sooner loses nothing, but makes the next start longer.
      terminationGracePeriodSeconds: 120
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- if $.Values.groups }}
      {{- $fellows := dict "matchLabels" (fromYaml $labels) }}
      {{- $sameMachine := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $fellows | toJson }}
      affinity:
        podAntiAffinity:
          {{- if eq $.Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ $sameMachine }}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - { weight: 100, podAffinityTerm: {{ $sameMachine }} }
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {{ toJson $fellows }}
      {{- end }}
      containers:
        - name: maybed
          image: {{ $.Values.image | quote }}
          args: [serve]
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            {{- range $setting, $value := include "maybed.settings" (list $ $group) | fromJson }}
            - name: MAYBED_{{ upper $setting }}
              {{- /* Only as JSON does a large number keep its digits. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          ports:
            - { name: maybed, containerPort: 8673 }
            - { name: http, containerPort: 8674 }
            {{- if $.Values.groups }}
            - { name: redis-cluster, containerPort: 18673 }
            {{- end }}
          # Nothing answers until the log is replayed, which may take an hour here.
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 1800
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          # A single node with a full disk still answers checks, and no other could.
          readinessProbe:
            httpGet: { path: {{ if $.Values.groups }}/readyz{{ else }}/healthz{{ end }}, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if $.Values.groups }}
          # Lets the Service turn to the other nodes first.
          lifecycle:
            preStop: { sleep: { seconds: 5 } }
          {{- end }}
          resources: {{ toJson $.Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            {{- if $passwords }}
            - { name: passwords, mountPath: /etc/maybed/passwords, readOnly: true }
            {{- end }}
            {{- if $.Values.tls.secret }}
            - { name: tls, mountPath: /etc/maybed/tls, readOnly: true }
            {{- end }}
      {{- if or $passwords $.Values.tls.secret }}
      volumes:
        {{- if $passwords }}
        - name: passwords
          secret:
            secretName: {{ include "maybed.secret" $ | quote }}
            defaultMode: 0440
            items:
              {{- range $passwords }}
              - { key: {{ . }}, path: {{ . }} }
              {{- end }}
        {{- end }}
        {{- with $.Values.tls.secret }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $.Values.storage.size | quote }}
{{- end }}
