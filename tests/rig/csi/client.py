"""Calls a CSI socket with python3-grpcio."""
import grpc

from ..waiting import DEADLINE
from .descriptors import method


class CsiError(Exception):
    def __init__(self, name, code, message):
        super().__init__(f"{name}: {code}: {message}")
        self.code, self.message = code, message


def capability(fs_type="ext4", mode="SINGLE_NODE_WRITER", **mount):
    """A VolumeCapability. The type "block" is a raw device; `mount` takes mount_flags and the like."""
    access = {"block": {}} if fs_type == "block" else {"mount": {"fs_type": fs_type, **mount}}
    return {**access, "access_mode": {"mode": mode}}


def _value(field, value):
    if field.message_type:
        return as_dict(value)
    return field.enum_type.values_by_number[value].name if field.enum_type else value


def as_dict(message):
    """Every field but the messages that are unset. Enums are names; a BoolValue is {"value": True}."""
    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            fields[field.name] = dict(value)
        elif field.label == field.LABEL_REPEATED:
            fields[field.name] = [_value(field, item) for item in value]
        elif not field.message_type or message.HasField(field.name):
            fields[field.name] = _value(field, value)
    return fields


class Client:
    """Like the kubelet, it connects anew for each call, so it outlives a restart. Safe from any thread."""

    def __init__(self, socket_path):
        self.socket = socket_path

    def channel(self, *options):
        # A shared subchannel would remember that the socket was down, and wait before it tries again.
        return grpc.insecure_channel(f"unix:{self.socket}", [("grpc.use_local_subchannel_pool", 1),
                                                             ("grpc.enable_http_proxy", 0), *options])

    def call(self, rpc, /, timeout=DEADLINE * 2, **fields):
        """call("DeleteVolume", volume_id="a") returns the reply as a dict, or raises CsiError."""
        __tracebackhide__ = True
        path, request, reply = method(rpc)
        with self.channel() as channel:
            stub = channel.unary_unary(path, request.SerializeToString, reply.FromString)
            try:
                return as_dict(stub(request(**fields), timeout=timeout))
            except grpc.RpcError as error:
                raise CsiError(rpc, error.code().name, error.details()) from None

    def code(self, rpc, /, **fields):
        """The status of a call, such as "OK" or "NOT_FOUND"."""
        try:
            self.call(rpc, **fields)
        except CsiError as error:
            return error.code
        return "OK"
