"""What every scheduler has: a queue, and the means to admit and preempt. `schedulers.py` has the policies."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass

from tokenroof.serving.core.request import Request
from tokenroof.serving.core.running_batch import RunningBatch

NO_LIMIT = 1 << 29


@dataclass(frozen=True, slots=True)
class SchedulerConfig:
    token_budget: int  # This is vLLM's max_num_batched_tokens.
    max_sequences: int
    reserves_output: bool  # Admission allocates the KV cache of the whole output, as TensorRT-LLM does.
    caches_prefixes: bool


class Scheduler:
    """Decides what one batch does next. It is not called again for each step of a decode run."""

    def __init__(self, config: SchedulerConfig, batch: RunningBatch) -> None:
        self.config, self.batch, self.kv, self.log = config, batch, batch.kv, batch.log
        self.waiting: deque[Request] = deque()
        self.preempted = self.waiting  # A preempted request goes to the front of this queue.

    def enqueue(self, request: Request) -> bool:
        """Queue a request. Return True if it may change the next step, which ends any decode run."""
        self.waiting.append(request)
        return True

    def schedule(self, now: int) -> None:
        """Plan a step that fits the KV cache. The decodes wait unless this calls `batch.run_decodes`."""
        raise NotImplementedError

    def stable_steps(self) -> int:
        """Return how many steps in a row may repeat the planned step, if that step only decodes.

        The replica also schedules again when a request arrives or finishes, or the KV cache runs out.
        """
        return NO_LIMIT

    def admit(self, request: Request, budget: int, now: int) -> bool:
        """Start a request with a chunk of up to `budget` tokens. Return False if its prompt does not fit."""
        batch, kv, reserves = self.batch, self.kv, self.config.reserves_output
        prompt, hit = request.input_tokens + request.generated_tokens, None
        needed = size = batch.by_context.cache_bytes[request.final_context if reserves else prompt]
        if request.prefix and not request.computed_tokens:
            # The last token is always computed, because the next token is sampled from its logits.
            hit = kv.look_up(request.prefix, min(prompt - 1, request.input_tokens))
            needed -= hit.in_use * kv.blocks.shared_bytes
        if kv.used + needed > kv.capacity:
            return False
        if reserves:
            request.reserved, request.kv_bytes = True, size
            kv.used += size
        if request.computed_tokens:  # Its KV cache was sent by a prefill replica.
            if not reserves:
                kv.used += batch.by_context.cache_bytes[request.computed_tokens + batch.runs_decodes]
            self.resume(request, now)
            return True
        if hit:
            request.computed_tokens = hit.found * kv.blocks.tokens
            batch.fetch_ticks += (hit.found - hit.on_device) * kv.blocks.fetch_ticks
        if request.eviction_watermark:
            self._readmit(request, now)
        else:
            self.log.admitted[request.index] = now
            if hit or request.cached_tokens:
                request.computed_tokens = max(request.computed_tokens, request.cached_tokens)
                self.log.hit_tokens[request.index] = request.computed_tokens
        if hit:  # Sharing changes `kv.used`, so it must come after `_readmit` has read that.
            kv.share(request, hit.on_device)
        return batch.add_chunk(request, budget)

    def resume(self, request: Request, now: int) -> None:
        """Decode a request that another replica has prefilled."""
        self._log_wait(request, now)
        self.batch.add(request)

    def preempt(self, request: Request, now: int) -> None:
        """Free all of a running request's KV cache, and queue the request to be computed again."""
        self.batch.remove(request, now)
        # Freed pages are reused last. New allocations first fill all other free space, and then these pages.
        request.eviction_watermark = self.kv.capacity + self.kv.freed + request.kv_bytes
        request.preempted_tokens, request.computed_tokens = request.computed_tokens, 0
        self.kv.release(request)
        self.log.preemptions[request.index] += 1
        self.preempted.appendleft(request)

    def _readmit(self, request: Request, now: int) -> None:
        """A preempted request gets back the pages that no other request has overwritten since."""
        if request.generated_tokens:
            self._log_wait(request, now)
        if self.config.caches_prefixes:
            intact_bytes = request.eviction_watermark - self.kv.used - self.kv.freed
            kept = bisect_right(self.batch.by_context.cache_bytes, intact_bytes) - 1
            kept = min(kept, request.preempted_tokens)
            request.computed_tokens = max(request.computed_tokens, kept - kept % self.batch.page_tokens)

    def _log_wait(self, request: Request, now: int) -> None:
        waited = self.log.waited
        waited[request.index] = max(waited[request.index], now - request.last_token_at)
