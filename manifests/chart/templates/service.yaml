apiVersion: v1
kind: Service
metadata:
  {{- include "nodeward.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "nodeward.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
