{{/* With a group's number and a revision's hash, it must fit a label of 63 characters. */}}
{{- define "maybed.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-maybed") (contains "maybed" .Release.Name) -}}
{{- if gt (len $name) 48 }}{{ fail (print "the name " $name " has over 48 characters") }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "maybed.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "maybed.secret" -}}
{{ .Values.existingSecret | default (include "maybed.name" .) }}
{{- end }}

{{- define "maybed.labels" -}}
app.kubernetes.io/name: maybed
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a group's index. */}}
{{- define "maybed.groupLabels" -}}
{{ include "maybed.labels" (first .) }}
app.kubernetes.io/component: group-{{ last . }}
{{- end }}

{{/* The keys of the Secret that are in use, each named as its setting is. */}}
{{- define "maybed.passwords" -}}
{{- if and .Values.allowAnonymous .Values.readOnlyPassword }}
{{- fail "readOnlyPassword cannot go with allowAnonymous, which lets every caller write" }}
{{- end }}
{{- if not .Values.allowAnonymous }}
- password
{{- end }}
{{- if .Values.readOnlyPassword }}
- read_only_password
{{- end }}
{{- if .Values.groups }}
- cluster_password
{{- end }}
{{- end }}

{{/* A node's settings. Takes the root and a group's index. */}}
{{- define "maybed.settings" -}}
{{- $root := first . }}
{{- $group := last . }}
{{- $values := $root.Values }}
{{- $name := include "maybed.name" $root }}
{{- $service := printf "%s.%s:8673" $name (include "maybed.domain" $root) }}
{{- $nodes := printf "%s-nodes.%s:8673" $name (include "maybed.domain" $root) }}
{{- $any := ternary "[::]" "0.0.0.0" $values.ipv6 }}
{{- $own := dict "listen" (print $any ":8673") "http" (print $any ":8674") "data_dir" "/data/maybed" }}
{{- range include "maybed.passwords" $root | fromYamlArray }}
{{- $_ := set $own (print . "_file") (print "/etc/maybed/passwords/" .) }}
{{- end }}
{{- if $values.allowAnonymous }}
{{- $_ := set $own "allow_anonymous" true }}
{{- end }}
{{- if $values.tls.secret }}
{{- $_ := set $own "tls_cert" "/etc/maybed/tls/tls.crt" }}
{{- $_ := set $own "tls_key" "/etc/maybed/tls/tls.key" }}
{{- end }}
{{- if $values.groups }}
{{- $peers := list }}
{{- range until 3 }}
{{- $peers = append $peers (printf "%s-%d-%d.%s" $name $group . $nodes) }}
{{- end }}
{{- $_ := set $own "peers" (join "," $peers) }}
{{- $_ := set $own "advertise" (print "$(POD_NAME)." $nodes) }}
{{- if $group }}
{{- /* A node is not ready before it has joined, so the Service leads to one that has. */}}
{{- $_ := set $own "join" $service }}
{{- end }}
{{- if $values.tls.ca }}
{{- $_ := set $own "cluster_ca" "/etc/maybed/tls/ca.crt" }}
{{- end }}
{{- else }}
{{- /* A pod's own address does not outlive it. */}}
{{- $_ := set $own "redis_cluster_announce" $service }}
{{- end }}
{{- range $setting, $_ := $values.settings }}
{{- if or (hasKey $own $setting) (contains "password" $setting) (has $setting (list "peers" "join")) }}
{{- fail (print "settings." $setting " is for the chart to set") }}
{{- end }}
{{- end }}
{{- mergeOverwrite $own $values.settings | toJson }}
{{- end }}
