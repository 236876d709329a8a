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
  worker_image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]
  # vLLM's tensor-parallel processes talk through shared memory.
  worker_run_options: ["--ipc=host"]

head_node_type: head
available_node_types:
  head:
    # The driver, each model's generate stage and most scoring run here.
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      IamInstanceProfile: &role
        # Yours to create: docs/clusters.md says what it must allow.
        Name: ray-eval
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  one_gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      IamInstanceProfile: *role
      BlockDeviceMappings: &model_disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 750}}
  four_gpus:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      IamInstanceProfile: *role
      BlockDeviceMappings: *model_disk

file_mounts:
  /home/ray/ray_eval: .
  # From `ray get-auth-token --generate`. Every node and every client needs the same token.
  /home/ray/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [".gitignore"]

head_setup_commands:
  - pip install "/home/ray/ray_eval[coft,openai]"
  - python -m spacy download en_core_web_sm
worker_setup_commands:
  - pip install "/home/ray/ray_eval[coft,vllm]" vllm==0.32.0
  - python -m spacy download en_core_web_sm

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
