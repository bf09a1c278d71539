from .acting import explorers as explorers
from .agent import Agent as Agent
from .agent import Player as Player
from .agent import export as export
from .agent import load as load
from .api import resume as resume
from .api import train as train
from .envs.compiled import CompiledEnv as CompiledEnv
from .errors import InputError as InputError
from .errors import Interrupted as Interrupted
from .errors import RunError as RunError
from .evaluation.scoring import evaluate as evaluate
from .evaluation.scoring import make_env as make_env
from .evaluation.video import play as play
from .learning.bellman import double_td_target as double_td_target
from .learning.bellman import td_target as td_target
from .lessons.reference import TabularQ as TabularQ
from .lessons.reference import exact_q as exact_q
from .model.backup import td_error as td_error
from .reports.report import report as report
from .run.own_loop import Learner as Learner
from .run.result import Run as Run
from .settings import Settings as Settings
from .settings.schedule import linear_schedule as linear_schedule
from .studies.sweep import sweep as sweep
from .studies.tune import tune as tune

__version__: str
