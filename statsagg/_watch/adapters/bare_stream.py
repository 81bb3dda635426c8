"""A library's stream that the loop iterates itself, with no DataLoader."""

from typing import Any

from statsagg._probes.attributes import class_attribute
from statsagg._probes.naming import location_of, name_of
from statsagg._probes.pipeline import Watched
from statsagg._schema.description import Group, Pipeline, Role
from statsagg._watch import crew
from statsagg._watch.adapters.streams import stream_of
from statsagg._watch.epoch import Epoch

_WORKERS = "torch.utils.data.DataLoader(dataset, batch_size=None, num_workers={})"


def begin(dataset: Any, watched: Watched) -> Epoch | None:
    if (stream := stream_of(dataset)) is None:
        return None
    kind = type(dataset)
    layout = crew.Layout(Pipeline(kind.__module__.partition(".")[0], False, False, stream.settings))
    layout.run_by(stream.limit(Group("workers", 0, processes=True, setting=_WORKERS)))
    method = class_attribute(kind, "__iter__")
    name = f"{name_of(kind)}.__iter__"
    layout.root = layout.survey.stage(name, location_of(method), Role.FETCH, method, None)
    for function, role in stream.functions:
        layout.survey.add(function, role, layout.root.name)
    return crew.begin(dataset, layout, watched)
