"""The ranking server. ``linrank serve`` calls ``serve.running.run``."""

from linrank.errors import import_extra

import_extra("fastapi", "serve")
import_extra("uvicorn", "serve")
import_extra("prometheus_client", "serve")
