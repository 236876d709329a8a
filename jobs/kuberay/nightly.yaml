# Runs jobs/nightly.yaml at 02:00, each night on a cluster of its own. docs/scheduling.md has the
# steps around it. Needs KubeRay 1.6 or newer, with the feature gate RayCronJob.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: ray-eval-nightly
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    entrypoint: python -m ray_eval run /home/ray/jobs/nightly.yaml
    runtimeEnvYAML: |
      env_vars:
        EVAL_BUCKET: evals
    shutdownAfterJobFinishes: true
    # Before the next night begins, which resumes this one's work.
    activeDeadlineSeconds: 79200
    rayClusterSpec:
      rayVersion: 2.61.0
      authOptions:
        mode: token
      enableInTreeAutoscaling: true
      headGroupSpec:
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: head
                # Yours to build: rayproject/ray:2.61.0-py311-gpu, with ray_eval[vllm] installed.
                image: ray-eval:0.1.0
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
              containers:
                - name: worker
                  image: ray-eval:0.1.0
                  envFrom:
                    - secretRef: {name: ray-eval}
                  resources:
                    limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: 1}
