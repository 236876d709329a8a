# A Ray cluster on AWS: a CPU head that stays up, and GPU workers that come and go with the jobs.
# From the root of a checkout: `ray up cluster.yaml`. docs/clusters.md has the steps around it.
cluster_name: ray-eval
max_workers: 6
upscaling_speed: 10.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  # Head and workers must have the same versions of Python and Ray.
  head_image: rayproject/ray:2.61.0-py311-cpu
  # vLLM's wheels are built for CUDA 13, and compile some kernels with the image's compiler.
  worker_image: rayproject/ray:2.61.0-py311-cu130
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536", "--env-file /home/ubuntu/secrets.env"]
  # vLLM's tensor-parallel processes talk through shared memory.
  worker_run_options: ["--ipc=host"]

head_node_type: head
available_node_types:
  head:
    # The driver, each model's generate stage and most scoring run here.
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      # AWS's newest image with Docker and an NVIDIA driver, which must be 580 or newer.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      IamInstanceProfile: &role
        # Yours to create: jobs/iam-policy.json has what it must allow.
        Name: ray-eval
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  one_gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *image
      IamInstanceProfile: *role
      BlockDeviceMappings: &model_disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 750}}
  four_gpus:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: *image
      IamInstanceProfile: *role
      BlockDeviceMappings: *model_disk

# Only what pip needs. `ray up` adds the cluster's token by itself.
file_mounts:
  /home/ray/ray_eval/ray_eval: ray_eval
  /home/ray/ray_eval/pyproject.toml: pyproject.toml
  /home/ray/ray_eval/README.md: README.md
  /home/ray/ray_eval/constraints.txt: constraints.txt
rsync_exclude: ["**/__pycache__"]

# Each node reads its secrets from Parameter Store, with its role. If there are none, the file is empty.
initialization_commands:
  - >-
    umask 077 && aws ssm get-parameters --names /ray-eval/secrets --with-decryption
    --query 'Parameters[].Value' --output text > /home/ubuntu/secrets.env

head_setup_commands:
  - cd ~/ray_eval && pip install -c constraints.txt ".[coft,mlflow,openai,wandb]"
  - python -m spacy download en_core_web_sm
worker_setup_commands:
  - cd ~/ray_eval && pip install -c constraints.txt ".[coft,vllm]" vllm==0.32.0
  - python -m spacy download en_core_web_sm
  # A node whose driver is missing or too old must fail here, and not join the cluster.
  - python -c "import torch; torch.zeros(1).cuda()"

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
