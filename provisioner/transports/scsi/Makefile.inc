libdiskwarden_a_SOURCES += provisioner/transports/scsi/disk.c provisioner/transports/scsi/disk.h
