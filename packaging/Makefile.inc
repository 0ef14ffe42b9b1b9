# What "make install" installs besides the program, and what "make dist" packs.

systemdunitdir = $(prefix)/lib/systemd/system
bashcompletiondir = $(datadir)/bash-completion/completions

systemdunit_DATA = systemd/diskwarden.service
bashcompletion_DATA = packaging/completion/diskwarden
pkgdata_DATA = systemd/config.yaml systemd/csi.conf systemd/environment systemd/rbac.yaml systemd/rbac-pools.yaml
pkgdata_SCRIPTS = systemd/make-kubeconfig
man_MANS = docs/man/diskwarden.8 docs/man/diskwarden-config.5
CLEANFILES = systemd/diskwarden.service

systemd/diskwarden.service: systemd/diskwarden.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && \
	sed 's|[@]bindir@|$(bindir)|g' $(srcdir)/systemd/diskwarden.service.in >$@

install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(docdir)"
	$(INSTALL_DATA) $(srcdir)/docs/*.md "$(DESTDIR)$(docdir)"

uninstall-local:
	for page in $(srcdir)/docs/*.md; do rm -f "$(DESTDIR)$(docdir)/$${page##*/}"; done

# The tarball holds every file that git tracks, and a list of them from which it can pack itself again.
dist-hook:
	if test -e $(srcdir)/.git; then git -C $(srcdir) ls-files -z; \
	else cat $(srcdir)/build-aux/tracked-files; fi >$(distdir)/build-aux/tracked-files
	tar -C $(srcdir) --null -T - -cf $(distdir)/tracked.tar <$(distdir)/build-aux/tracked-files
	cd $(distdir) && tar --no-same-owner -xf tracked.tar && rm tracked.tar
