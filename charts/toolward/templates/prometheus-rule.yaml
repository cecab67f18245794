{{- $values := .Values.prometheusRule | default dict }}
{{- if $values.enabled }}
{{- $threshold := printf ") > %d\n" ($values.denialThreshold | default 20 | int64) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "toolward.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "toolward.labels" . | fromYaml) ($values.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- /* The file has to work as it is, so it holds the default threshold and not a placeholder. */}}
  {{- regexReplaceAllLiteral "\\) > 20\\r?\\n" (.Files.Get "monitoring/alerts.yaml") $threshold | fromYaml | toYaml | nindent 2 }}
{{- end }}
