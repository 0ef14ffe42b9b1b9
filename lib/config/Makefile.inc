libdiskwarden_a_SOURCES += \
	lib/config/reloader.c lib/config/reloader.h \
	lib/config/source.c lib/config/source.h
