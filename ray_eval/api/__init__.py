"""The functions behind the commands. `ray_eval` exports them."""
