AC_INIT([diskwarden], [0.1.0])
AC_CONFIG_SRCDIR([agent/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
AC_CHECK_PROG([PROTOC_C], [protoc-c], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is required])])

PKG_CHECK_MODULES([DEPS], [glib-2.0 >= 2.74 json-c >= 0.16 libcurl >= 7.88 yaml-0.1 libmicrohttpd
                           libudev libsystemd blkid mount libseccomp libcrypto libnghttp2 libprotobuf-c])
AC_SEARCH_LIBS([io_submit], [aio], [], [AC_MSG_ERROR([libaio is required])])
AC_SEARCH_LIBS([wslay_event_send], [wslay], [], [AC_MSG_ERROR([libwslay is required])])
AC_SEARCH_LIBS([floor], [m])
AC_SEARCH_LIBS([dlopen], [dl])

# libiscsi is loaded when a node first has a LUN, so no tool finds it among the program's libraries:
# packages and images must name it themselves.
PKG_CHECK_MODULES([ISCSI], [libiscsi >= 1.19])
AC_CHECK_TOOL([OBJDUMP], [objdump])
dw_soname=$($OBJDUMP -p "$($PKG_CONFIG --variable=libdir libiscsi)/libiscsi.so" | sed -n 's/^ *SONAME *//p')
AS_IF([test -z "$dw_soname"], [AC_MSG_ERROR([cannot find the shared library of libiscsi])])
AC_DEFINE_UNQUOTED([LIBISCSI_SONAME], ["$dw_soname"], [What dlopen() is given.])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([without cmocka, "make check" will not build])])

AC_DEFINE([GLIB_VERSION_MIN_REQUIRED], [GLIB_VERSION_2_74], [The oldest GLib that we support.])
AC_DEFINE([GLIB_VERSION_MAX_ALLOWED], [GLIB_VERSION_2_74], [Newer GLib interfaces are not used.])

# DW_TRY_FLAG(FLAG): use a compiler flag that only some compilers or architectures know.
AC_DEFUN([DW_TRY_FLAG], [
    dw_saved_cflags=$CFLAGS
    CFLAGS="$CFLAGS -Werror $1"
    AC_MSG_CHECKING([whether $CC accepts $1])
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM()], [DW_CFLAGS="$DW_CFLAGS $1"; AC_MSG_RESULT([yes])],
                      [AC_MSG_RESULT([no])])
    CFLAGS=$dw_saved_cflags])

DW_CFLAGS="-std=gnu17 -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla"
DW_CFLAGS="$DW_CFLAGS -Wno-missing-field-initializers -fPIE -fstack-protector-strong"
DW_LDFLAGS="-pie -Wl,-z,relro,-z,now,-z,noexecstack -Wl,--as-needed"
DW_TRY_FLAG([-fstack-clash-protection])
DW_TRY_FLAG([-fcf-protection=full])
DW_TRY_FLAG([-mbranch-protection=standard])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [DW_CFLAGS="$DW_CFLAGS -Werror"])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
      [DW_CFLAGS="$DW_CFLAGS -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"],
      [DW_CFLAGS="$DW_CFLAGS -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3"])

AC_SUBST([DW_CFLAGS])
AC_SUBST([DW_LDFLAGS])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
