# Every list and map that the patch adds to exists already, and some fields are newer than our types.
apiVersion: v1
kind: Pod
metadata:
  name: crowded
  labels: {app: web}
  annotations: {note: kept}
spec:
  fromTheFuture: {kept: true}
  imagePullSecrets: [{name: mirror}]
  volumes: [{name: data, emptyDir: {}}]
  initContainers:
    - {name: migrate, image: app, fromTheFuture: kept}
  containers:
    - name: app
      image: app
      ports: [{name: http, containerPort: 8080}]
      startupProbe: {httpGet: {port: http}}
      livenessProbe: {tcpSocket: {port: 8080}}
      readinessProbe: {grpc: {port: 9000}}
