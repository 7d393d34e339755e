"""Each check has its own file. Each reads events as they come, and none knows a release, a connector or a bug."""

from ascendsim.checks.address import AddressCheck
from ascendsim.checks.check import Check
from ascendsim.checks.collective import CollectiveCheck
from ascendsim.checks.crash import CrashCheck
from ascendsim.checks.growth import GrowthCheck
from ascendsim.checks.hang import HangCheck
from ascendsim.checks.kernel_input import KernelInputCheck
from ascendsim.checks.kv_events import KVEventsCheck
from ascendsim.checks.leak import LeakCheck
from ascendsim.checks.memory import MemoryCheck
from ascendsim.checks.no_reuse import NoReuseCheck
from ascendsim.checks.program import ProgramCheck
from ascendsim.checks.race import RaceCheck
from ascendsim.checks.request_error import RequestErrorCheck
from ascendsim.checks.reserved_port import ReservedPortCheck
from ascendsim.checks.response import ResponseCheck
from ascendsim.checks.start import StartCheck
from ascendsim.checks.transport import TransportCheck
from ascendsim.checks.unread_key import UnreadKeyCheck
from ascendsim.checks.unused_socket import UnusedSocketCheck
from ascendsim.checks.weights import WeightsCheck
from ascendsim.checks.wrong_kv import WrongKVCheck

CHECKS: tuple[type[Check], ...] = (
    AddressCheck,
    MemoryCheck,
    TransportCheck,
    StartCheck,
    CrashCheck,
    HangCheck,
    CollectiveCheck,
    KernelInputCheck,
    WeightsCheck,
    WrongKVCheck,
    RaceCheck,
    RequestErrorCheck,
    ResponseCheck,
    LeakCheck,
    NoReuseCheck,
    KVEventsCheck,
    GrowthCheck,
    UnusedSocketCheck,
    UnreadKeyCheck,
    ReservedPortCheck,
    ProgramCheck,
)
