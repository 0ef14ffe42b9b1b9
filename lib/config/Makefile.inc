libdiskwarden_a_SOURCES += \
	lib/config/source.c lib/config/source.h
