# Runs jobs/nightly.yaml at 02:00, each night on a cluster of its own. docs/scheduling.md has the
# steps around it. Needs KubeRay 1.6 or newer, with the feature gate RayCronJob.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: ray-eval-nightly
spec:
  # In the time zone of KubeRay's operator, which is usually UTC.
  schedule: "0 2 * * *"
  jobTemplate:
    entrypoint: python -m ray_eval run /home/ray/jobs/nightly.yaml deadline=21h
    runtimeEnvYAML: |
      env_vars:
        EVAL_BUCKET: evals
    shutdownAfterJobFinishes: true
    # In case the job's own deadline is not kept. The next night resumes this one's work.
    activeDeadlineSeconds: 79200
    rayClusterSpec:
      rayVersion: 2.61.0
      authOptions:
        mode: token
      enableInTreeAutoscaling: true
      headGroupSpec:
        # On a GPU node, the image would otherwise show the head every GPU of the host.
        rayStartParams: {num-gpus: "0"}
        template:
          spec:
            containers:
              - name: head
                # Built from the Dockerfile. Write the name that you have pushed it under.
                image: &image ray-eval:0.1.0
                env:
                  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
                envFrom:
                  - secretRef: {name: ray-eval}
                resources:
                  limits: {cpu: "8", memory: 32Gi}
                volumeMounts:
                  - {name: jobs, mountPath: /home/ray/jobs}
            volumes:
              - name: jobs
                configMap: {name: ray-eval-jobs}
      workerGroupSpecs:
        - groupName: gpu
          replicas: 0
          minReplicas: 0
          maxReplicas: 4
          rayStartParams: {}
          template:
            spec:
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              containers:
                - name: worker
                  image: *image
                  envFrom:
                    - secretRef: {name: ray-eval}
                  resources:
                    limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: 1}
                    requests: {cpu: "8", memory: 64Gi, nvidia.com/gpu: 1, ephemeral-storage: 150Gi}
                  volumeMounts:
                    # Weights from S3 and the hub, and what vLLM compiles.
                    - {name: cache, mountPath: /home/ray/.cache}
              volumes:
                - {name: cache, emptyDir: {}}
