"""Settings of the proxy and of what stands behind it."""

from dataclasses import dataclass

from clawtree.core.chat.urls import api_base
from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.settings import OnResume, setting


@dataclass
class SamplingSettings:
    temperature: float = 1.0
    """The sampling temperature, which overrides the harness's. 0 is greedy decoding, and cannot train."""
    max_tokens: int | None = None
    """The most tokens in one reply. By default a reply may be as long as the harness asks and `context` allows."""
    thinking: str = "auto"
    """Thinking (reasoning) `on` or `off` for every request. With `auto`, [each request](models.md#thinking) decides."""
    max_image_pixels: int | None = None
    """Larger images are scaled down. The default is the model's own limit, and 0 shows it none."""

    def __post_init__(self) -> None:
        require_positive("sampling", self, "max_tokens")
        self.thinking = chosen("sampling.thinking", self.thinking, ("auto", "on", "off"))
        require(0 <= self.temperature < 100, f"sampling.temperature={self.temperature} is out of range; give 0 or more")
        pixels = self.max_image_pixels or 0
        require(pixels >= 0, f"sampling.max_image_pixels={pixels} is negative; give 0 or more")

    def temperature_or(self, own: float | None) -> float:
        """Return a rollout's own temperature if it has one, and otherwise the run's."""
        return self.temperature if own is None else own


@dataclass
class ProxySettings:
    replicas: int | None = None
    """Proxy replicas in the whole run. By default each sandbox node has its own, one for every 1,000 rollouts."""
    renderer: str = setting("auto", OnResume.FIXED)
    """`template`, or a family of the `renderers` package. `auto` takes the chat template, unless only that package
    reads the model's tool calls."""
    reply_timeout_s: float = 3600
    """A reply that takes longer, queueing included, faults its rollout."""
    max_body_mb: int = 32
    """The largest request body. A larger one gets status 413."""

    def __post_init__(self) -> None:
        require_positive("proxy", self, "replicas", "reply_timeout_s", "max_body_mb")


@dataclass
class EndpointSettings:
    url: str | None = None
    """An OpenAI-compatible server to evaluate in place of the engine. Its key is in `CLAWTREE_ENDPOINT_KEY`."""

    def __post_init__(self) -> None:
        if self.url is not None:
            self.url = api_base("endpoint", self.url, "CLAWTREE_ENDPOINT_KEY")
