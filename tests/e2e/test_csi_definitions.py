"""Our .proto files against the definitions that the kubelet was built with."""
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

import rig
from rig.csi.descriptors import kubelet_pool
from rig.process import TOP


def compiled(path):
    output = rig.scratch("proto") / "set"
    rig.run("protoc", f"--proto_path={path.parent}", f"--descriptor_set_out={output}", path)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file[0]
                           .SerializeToString())
    return pool.FindFileByName(path.name)


def differences(ours, theirs, seen):
    """Types are matched by where they are used, since their names are not on the wire."""
    seen.add(ours.name)
    for field in ours.fields:
        other = theirs.fields_by_name.get(field.name)
        if not other or (field.number, field.type, field.label) != (other.number, other.type, other.label):
            yield field.full_name
        elif field.message_type:
            yield from differences(field.message_type, other.message_type, seen)
        elif field.enum_type:
            known = {(value.name, value.number) for value in other.enum_type.values}
            yield from (f"{field.full_name} {value.name}" for value in field.enum_type.values
                        if (value.name, value.number) not in known)


def compare(file):
    found, seen = set(), set()
    for service in file.services_by_name.values():
        theirs = kubelet_pool().FindServiceByName(service.full_name).methods_by_name
        for method in service.methods:
            if method.name not in theirs:
                found.add(method.full_name)
                continue
            found.update(differences(method.input_type, theirs[method.name].input_type, seen),
                         differences(method.output_type, theirs[method.name].output_type, seen))
    return found | {f"unused {name}" for name in set(file.message_types_by_name) - seen}


@pytest.mark.parametrize("name", ["csi.proto", "registration.proto"])
def test_every_method_field_and_enum_value_is_the_kubelets(name):
    file = compiled(TOP / "provisioner/csi" / name)
    assert file.services_by_name
    assert compare(file) == set()


def test_the_comparison_notices_each_kind_of_difference():
    text = (TOP / "provisioner/csi/csi.proto").read_text()
    for old, new in [("limit_bytes = 2", "limit_bytes = 3"), ("int32 nanos", "int64 nanos"),
                     ("repeated string mount_flags", "string mount_flags"), ("INODES = 2", "INODES = 3"),
                     ("bool abnormal", "bool normal"), ("rpc Probe", "rpc Poke")]:
        text = text.replace(old, new)
    path = rig.scratch("proto") / "changed.proto"
    path.write_text(text)
    assert compare(compiled(path)) == {
        "csi.v1.CapacityRange.limit_bytes", "csi.v1.Timestamp.nanos", "csi.v1.MountVolume.mount_flags",
        "csi.v1.VolumeUsage.unit INODES", "csi.v1.VolumeCondition.normal", "csi.v1.Identity.Poke",
        "unused ProbeResponse", "unused BoolValue"}
