"""The forms of a webhook's body. The options need them, and need no HTTP client."""

from typing import Literal

Form = Literal["json", "slack"]
