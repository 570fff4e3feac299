from . import images as images, tables as tables
from .errors import ExclusionWarning as ExclusionWarning, InputError as InputError
from .images.api import train_mnist as train_mnist
from .images.augmentation import Distort as Distort
from .images.classifier import Classifier as Classifier
from .images.config import Distortion as Distortion, Recipe as Recipe
from .images.readers.dispatch import load_mnist as load_mnist
from .images.readers.image_set import ImageSet as ImageSet
from .models import export as export, load as load, predict as predict, save as save
from .networks.activations import (
    Activation as Activation,
    identity as identity,
    relog as relog,
    relu as relu,
    silu as silu,
    tanh as tanh,
)
from .networks.layer_operations import (
    send_back as send_back,
    weight_gradient as weight_gradient,
    weighted_sums as weighted_sums,
)
from .networks.layers import Dense as Dense, Local as Local, he as he, xavier as xavier
from .networks.losses import (
    Loss as Loss,
    cross_entropy as cross_entropy,
    mse as mse,
    softmax_squared_error as softmax_squared_error,
    squared_error as squared_error,
)
from .networks.network import Network as Network, mapnet as mapnet, mlp as mlp
from .networks.parameters import (
    Weights as Weights,
    init as init,
    init_runs as init_runs,
    pick as pick,
    stack as stack,
    to_dense as to_dense,
    update as update,
)
from .networks.passes import (
    Activity as Activity,
    count_wrong as count_wrong,
    forward as forward,
    outputs as outputs,
)
from .rules.autodiff import autodiff as autodiff
from .rules.backprop import backprop as backprop, backward as backward
from .rules.dfa import dfa as dfa
from .rules.diagnostics import alignment as alignment, check_gradients as check_gradients
from .rules.dtp import dtp as dtp
from .rules.fa import Rule as Rule, fa as fa, init_feedback as init_feedback
from .rules.kp import kp as kp
from .rules.learner import Learner as Learner
from .rules.local import local as local
from .rules.pc import pc as pc
from .rules.sign import sign as sign
from .runtime import use_cores as use_cores
from .tables.attribution import explain as explain
from .tables.fitting.pipeline import fit as fit
from .tables.model import Regression as Regression, as_function as as_function
from .tables.readers.dispatch import read_table as read_table
from .tables.reports.writer import write_report as write_report
from .tables.schema import Table as Table
from .training.adam import adam as adam
from .training.levenberg_marquardt import levenberg_marquardt as levenberg_marquardt
from .training.loop import Epoch as Epoch, train as train
