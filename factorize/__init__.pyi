# The public names. `__init__.py` reads this list, and imports each name when it is first used.

from .api.importing import import_dictionary as import_dictionary
from .api.run import Run as Run, open_run as open_run
from .api.stages import (
    collect as collect,
    create_run as create_run,
    demo as demo,
    encode as encode,
    index as index,
    train as train,
)
from .codes.encoded import Encoded as Encoded
from .codes.pooling import Pooled as Pooled
from .dictionary.module import FactorModule as FactorModule
from .errors import FactorizeError as FactorizeError, FactorizeWarning as FactorizeWarning
from .factors.contexts import Context as Context
from .factors.descriptions import Description as Description
from .factors.factor import Factor as Factor
from .factors.family import Family as Family
from .factors.info import RunInfo as RunInfo
from .factors.labels import Label as Label
from .learning.estimator import DictionaryLearner as DictionaryLearner
from .pipeline.upkeep import Pruning as Pruning, Verification as Verification, prune as prune, verify as verify
from .progress import Progress as Progress
from .questions.answers import KeptAnswer as KeptAnswer
from .questions.attribute.result import Attribution as Attribution, Circuit as Circuit
from .questions.compare.measure import Comparison as Comparison
from .questions.describe.rules import RuleMatch as RuleMatch
from .questions.diff.result import ModelDifference as ModelDifference
from .questions.evaluate.result import Evaluation as Evaluation
from .questions.explain.explanation import Explanation as Explanation
from .questions.flag.result import Flags as Flags
from .questions.inspect.question import InspectedToken as InspectedToken
from .questions.neighbors.question import Neighbors as Neighbors
from .questions.probe.measure import Probe as Probe
from .questions.relate.result import Finding as Finding, Relation as Relation
from .questions.search.question import Match as Match
from .questions.steer.result import Behaviour as Behaviour, Erasure as Erasure, Steering as Steering
from .questions.study.pages import Study as Study
from .questions.study.question import study as study
from .questions.topics.result import Topic as Topic, Topics as Topics
from .solvers.choice import sparse_encode as sparse_encode
from .solvers.problem import SparseCodes as SparseCodes
from .store.cache import Cache as Cache, cache as cache
from .store.text import Source as Source
from .version import __version__ as __version__
from .web.server import serve as serve
