"""What the recipes of kernels whose work the GPU schedules have in common."""

from records import Function
from sparse.functions import SURVEY

# Such a kernel's functions start with these, and go on as launch.hpp says.
SCHEDULING = (
    SURVEY,
    Function(
        name="schedule_plan",
        header="schedule/planner.cuh",
        body="schedule::Planner",
        threads=512,
        resident_blocks=1,
    ),
    Function(
        name="schedule_join",
        header="schedule/join.cuh",
        body="schedule::Join",
        threads=256,
        resident_blocks=4,
    ),
)
