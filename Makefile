PYTHON ?= python3

.PHONY: demo test test-all lint
demo test test-all lint:
	@$(PYTHON) scripts/dev.py $@
