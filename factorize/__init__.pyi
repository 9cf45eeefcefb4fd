# The public names. `__init__.py` reads this list, and imports each name when it is first used.

from .analysis.comparison import Comparison as Comparison
from .analysis.contexts import Context as Context
from .analysis.descriptions import Description as Description
from .analysis.evaluation.result import Evaluation as Evaluation
from .analysis.explanation import Explanation as Explanation
from .analysis.factors import Factor as Factor
from .analysis.family import Family as Family
from .analysis.info import RunInfo as RunInfo
from .analysis.inspection import InspectedToken as InspectedToken
from .analysis.labels import Label as Label
from .analysis.neighbors import Neighbors as Neighbors
from .analysis.pooling import Pooled as Pooled
from .analysis.probing import Probe as Probe
from .analysis.search import Match as Match
from .analysis.steering import Steering as Steering
from .api.encoded import Encoded as Encoded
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
from .api.studies import study as study
from .api.upkeep import prune as prune, verify as verify
from .dictionary.module import FactorModule as FactorModule
from .errors import FactorizeError as FactorizeError, FactorizeWarning as FactorizeWarning
from .meaning.results import RuleMatch as RuleMatch
from .pipeline.upkeep import Pruning as Pruning, Verification as Verification
from .predicting.difference import ModelDifference as ModelDifference
from .predicting.results import Attribution as Attribution, Circuit as Circuit
from .progress import Progress as Progress
from .relating.result import Finding as Finding, Relation as Relation
from .sparse.estimator import DictionaryLearner as DictionaryLearner
from .sparse.problem import SparseCodes as SparseCodes
from .sparse.solvers import sparse_encode as sparse_encode
from .store.text import Source as Source
from .studies.subject import Study as Study
from .version import __version__ as __version__
from .web.server import serve as serve
