"""A qemu guest with systemd, udev and emulated disks, for all that loop devices cannot show."""
