"""The definitions of CSI and of plugin registration that are compiled into the kubelet."""
import functools
import mmap
import re
import zlib

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2, wrappers_pb2

from ..process import program

File = descriptor_pb2.FileDescriptorProto

# Go's older generator embeds a descriptor as a gzip stream, and its newer one as it is.
_GZIP = b"\x1f\x8b\x08\0\0\0\0\0"
_LONGEST = 1 << 17


def _plain(binary, package):
    """A descriptor begins with its file's name and its package, and ends with its syntax."""
    at = binary.find(b".proto\x12" + bytes([len(package)]) + package)
    if at < 0:
        return None
    name_end, syntax = at + len(b".proto"), b"b\x06proto3"
    start = next(name_end - length - 2 for length in range(1, 128)
                 if binary[name_end - length - 2:name_end - length] == bytes([10, length]))
    return binary[start:binary.find(syntax, at) + len(syntax)]


def _compressed(binary, package):
    at = -1
    while (at := binary.find(_GZIP, at + 1)) >= 0:
        try:
            data = zlib.decompressobj(31).decompress(binary[at:at + _LONGEST])
        except zlib.error:
            continue
        if re.match(rb"\n.[\w./-]+\.proto\x12." + re.escape(package), data, re.DOTALL):
            return data
    return None


@functools.cache
def kubelet_descriptors():
    """The FileDescriptorProtos of the packages csi.v1 and pluginregistration, by package."""
    found = {}
    with open(program("kubelet"), "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as binary:
        for package in ("csi.v1", "pluginregistration"):
            data = _plain(binary, package.encode()) or _compressed(binary, package.encode())
            assert data, f"{file.name} holds no descriptor of {package}"
            found[package] = File.FromString(data)
    return found


@functools.cache
def kubelet_pool():
    pool = descriptor_pool.DescriptorPool()
    for module in (descriptor_pb2, timestamp_pb2, wrappers_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for file in kubelet_descriptors().values():
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@functools.cache
def method(name):
    """The path, the request class and the reply class of a method such as "CreateVolume"."""
    factory = message_factory.MessageFactory(kubelet_pool())
    for file in kubelet_descriptors().values():
        for service in factory.pool.FindFileByName(file.name).services_by_name.values():
            if found := service.methods_by_name.get(name):
                return (f"/{service.full_name}/{name}", factory.GetPrototype(found.input_type),
                        factory.GetPrototype(found.output_type))
    raise KeyError(f"the kubelet knows no method {name}")
