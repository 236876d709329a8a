# One image for the head and the workers. GPU nodes need NVIDIA driver 580 or newer.
# vLLM's wheels are built for CUDA 13, and compile some kernels with the image's compiler.
FROM rayproject/ray:2.61.0-py311-cu130

WORKDIR /home/ray

# The large packages come first, so that a change to ray_eval does not install them again.
COPY --chown=ray constraints.txt src/
RUN pip install --no-cache-dir -c src/constraints.txt vllm==0.32.0 spacy \
    && python -m spacy download en_core_web_sm

COPY --chown=ray pyproject.toml README.md src/
COPY --chown=ray ray_eval src/ray_eval
RUN pip install --no-cache-dir -c src/constraints.txt "./src[coft,lm-eval,mlflow,openai,vllm,wandb]"
