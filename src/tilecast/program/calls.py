"""A step that calls one of tilecast's operations."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tilecast.errors import Error
from tilecast.ops.operation import Operation, Plan
from tilecast.program.devices import Records
from tilecast.program.steps import Step


@dataclass(frozen=True, eq=False)
class Call(Step):
    """Its settings hold every option of the general record, and of the device's if it has one."""

    records: Records = field(kw_only=True)

    rounds_once: ClassVar[bool] = True  # the mode acts on the last rounding alone

    @property
    def operation(self) -> Operation:
        """The record in force."""
        on_device = self.records.on_device if "device" in self.settings else None
        return on_device or self.records.general

    @property
    def is_on_device(self) -> bool:
        return self.operation is not self.records.general

    @property
    def command(self) -> str | None:
        """The command that computes this step from files, apart from `generate --input`."""
        return None

    @property
    def plan(self) -> Plan:
        options = (self[option.name] for option in self.operation.options)
        return self.operation.prepare(self.source, self.destination, *options).plan

    @property
    def rounds(self) -> bool:
        return "rounding" in self.settings

    def has(self, setting: str) -> bool:
        if setting == "destination":
            return True
        if self.is_on_device:
            return any(option.name == setting for option in self.operation.options)
        return setting in self.settings

    def is_offered(self) -> bool:
        try:
            plan = self.plan
            for parameter in self.operation.parameters if self.is_on_device else ():
                parameter.codes(self[parameter.name], plan)
        except Error:
            return False
        return True

    @property
    def stated(self) -> dict[str, Any]:
        stated: dict[str, Any] = {"from": self.source}
        if self.records.general.takes_format:
            stated["to"] = self.destination
        stated |= {x.name: self[x.name] for x in self.records.options if x.name in self.settings}
        return stated | {name: x for name, x in self.given_parameters.items() if not x.ndim}

    @property
    def given_parameters(self) -> dict[str, Any]:
        """The parameters, but for one that only counts if it is given, and was not."""
        options = self.operation.options
        absent = {x.implied_by for x in options if x.implied_by and not self[x.name]}
        return {name: value for name, value in self.parameters.items() if name not in absent}

    def needs(self, setting: str) -> bool:
        for parameter in self.operation.parameters:
            if parameter.name == setting:
                return bool(self[setting].item() != parameter.default)
        option = next((x for x in self.operation.options if x.name == setting), None)
        if option is None or setting == "device":
            is_idle = any(x.name == setting for x in self.records.general.options) and not option
            return not is_idle and super().needs(setting)
        try:
            return bool(self.but(**{setting: option.default}).plan != self.plan)
        except Error:  # another option depends on it
            return True
