"""The batcher, for those who feed it."""

from speechenc.engines.batching.batcher import Batcher as Batcher
from speechenc.engines.batching.queue import MOST_IN_A_PASS as MOST_IN_A_PASS
