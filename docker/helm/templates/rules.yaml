{{- if not .Values.rules.configMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "velocheck.metadata" . | nindent 2 }}
data:
  {{- .Values.rules.files | default (dict "starter.yaml" (.Files.Get "starter.yaml")) | toYaml | nindent 2 }}
{{- end }}
