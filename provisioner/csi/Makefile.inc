libdiskwarden_a_SOURCES += \
	provisioner/csi/request.c provisioner/csi/request.h \
	provisioner/csi/grpc/controller.c provisioner/csi/grpc/controller.h \
	provisioner/csi/grpc/message.c provisioner/csi/grpc/message.h \
	provisioner/csi/grpc/service.c provisioner/csi/grpc/service.h \
	provisioner/csi/volumes.c provisioner/csi/volumes.h

unit_tests += tests/unit/test_csi_service tests/unit/test_locks

csi_headers = provisioner/csi/csi.pb-c.h provisioner/csi/registration.pb-c.h
csi_sources = provisioner/csi/csi.pb-c.c provisioner/csi/registration.pb-c.c
nodist_libdiskwarden_a_SOURCES = $(csi_sources) $(csi_headers)
MOSTLYCLEANFILES = $(csi_sources) $(csi_headers)

# One run writes both files. The source has an empty rule, so that a parallel make does not run it twice.
SUFFIXES = .proto .pb-c.h
.proto.pb-c.h:
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --c_out=. $(top_srcdir)/$*.proto
provisioner/csi/csi.pb-c.c: provisioner/csi/csi.pb-c.h ;
provisioner/csi/registration.pb-c.c: provisioner/csi/registration.pb-c.h ;

# BUILT_SOURCES would not cover "make diskwarden".
$(libdiskwarden_a_OBJECTS) $(diskwarden_OBJECTS) $(unit_tests:=.o) $(test_drivers:=.o): | $(csi_headers)

.PHONY: headers
headers: config.h $(csi_headers)
