"""What every session may read. This runs as the template starts, so it imports nothing heavy."""

from __future__ import annotations

import os
import sys

from stepbox._guest.compat import PROJECT_MARKS

# Below the interpreter's prefixes and the system's. Never a whole prefix: it can be the project
# itself, or ~/.local.
_BELOW_A_PREFIX = (
    "lib",
    "lib64",
    "share/fonts",
    "share/gdal",
    "share/locale",
    "share/nltk_data",
    "share/proj",
    "share/zoneinfo",
)

_SYSTEM = (
    "/lib",
    "/lib64",
    "/etc/ld.so.cache",
    "/etc/alternatives",  # Only links, by which Debian and RHEL reach some libraries and programs.
    "/etc/localtime",
    "/etc/timezone",
    "/etc/os-release",
    "/etc/matplotlibrc",
    "/usr/share/matplotlib",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies",
    "/usr/share/crypto-policies",
    # The mimetypes module fails on any of these that it can see but not read.
    "/etc/mime.types",
    "/etc/apache2/mime.types",
    "/etc/httpd/conf/mime.types",
    "/usr/local/etc/mime.types",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
    # Numerical libraries size their pools and caches by these.
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/kernel/mm/transparent_hugepage",
    "/sys/fs/cgroup/cpu.max",
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/cpu/cpu.cfs_quota_us",
    "/sys/fs/cgroup/cpu/cpu.cfs_period_us",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)

_NETWORK = (
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
)

# The variables by which OpenSSL and common clients are told of a private certificate authority.
_CA_VARIABLES = (
    "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO "
    "GIT_SSL_CAPATH AWS_CA_BUNDLE NODE_EXTRA_CA_CERTS GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
)

_PROGRAMS_BELOW_A_PREFIX = ("bin", "sbin", "libexec", "include")
_FOR_PROGRAMS = (
    "/bin",
    "/sbin",
    "/usr/share",
    "/usr/local/share",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    # pip, git and file give up on settings that they can see but not read.
    "/etc/debian_version",
    "/etc/gitconfig",
    "/etc/magic",
)

_FOR_A_SHELL = (
    # Names of users and hosts. Not profile.d, where a machine's secrets are often exported.
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/services",
    "/etc/protocols",
    "/etc/gai.conf",
    "/etc/profile",
    "/etc/bash.bashrc",
    "/etc/bashrc",
    "/etc/inputrc",
    "/etc/shells",
    "/etc/terminfo",
    # Of the machine as a whole. The host serves the session's own processes.
    "/proc/stat",
    "/proc/uptime",
    "/proc/loadavg",
    "/proc/version",
    "/proc/vmstat",
    "/proc/filesystems",
    "/proc/sys/kernel/osrelease",
    "/proc/sys/kernel/pid_max",
    "/proc/sys/kernel/ngroups_max",
    "/proc/sys/vm/overcommit_memory",
    "/proc/sys/vm/min_free_kbytes",
)

# Where Nix and Guix keep each library in a folder of its own, which every user may read.
_STORES = ("/nix/store/", "/gnu/store/")

_SITE_NAMES = ("site-packages", "dist-packages")

_TO_SHARE = "../../../share/"
_PRIVATE_DATA = {"jupyter"}  # Its kernels' settings hold environment variables.
_MOST_TREE_ENTRIES = 1000
_MOST_DATA_FILES = 500  # Each is a rule that every worker adds.


def library_paths(*, network: bool, processes: bool, shell: bool = False) -> list[str]:
    """The files and folders that imports and common libraries need, if they exist.

    A source folder on ``sys.path`` is not granted, only the packages in it. This also teaches
    the import system to find those without listing the folder.
    """
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    paths = [
        os.path.join(prefix, name)
        for prefix in sorted(prefixes | {"/usr", "/usr/local"})
        for name in _BELOW_A_PREFIX
    ]
    paths += _SYSTEM
    paths += (sys.executable, os.path.join(sys.prefix, "pyvenv.cfg"))
    paths += sys.modules["stepbox"].__path__
    paths += _importable_paths(tuple(os.path.join(prefix, "lib", "") for prefix in prefixes))
    paths += _package_data()
    # TZ may name a file, after an optional colon.
    paths += filter(
        os.path.isabs, (os.environ.get(name, "").lstrip(":") for name in ("TZ", "TZDIR"))
    )
    paths += filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    if sys.base_prefix.startswith(_STORES):
        paths += _STORES
    if processes:
        paths += filter(os.path.isabs, os.environ.get("LD_PRELOAD", "").split(":"))
        paths += (
            os.path.join(prefix, name)
            for prefix in sorted(prefixes | {"/usr", "/usr/local"})
            for name in _PROGRAMS_BELOW_A_PREFIX
        )
        paths += (*_FOR_PROGRAMS, os.environ.pop("STEPBOX_COMMANDS"), *_linked_settings())
    if shell:
        paths += _FOR_A_SHELL
    if network:
        paths += _NETWORK
        paths += (os.path.join(prefix, "ssl", "cacert.pem") for prefix in prefixes)  # conda
    return [path for path in dict.fromkeys(paths) if os.access(path, os.F_OK)]


def _linked_settings() -> list[str]:
    """The files in /etc to which a program's own tree links, as that of Debian's JDK does.

    Only those that every user may read, and only of trees in /usr/lib that give a command.
    """
    trees = set()
    for link in _links_in("/usr/bin"):
        target = os.readlink(link)
        if target.startswith("/etc/alternatives/") and os.path.islink(target):
            target = os.readlink(target)
        tree, is_command, _ = os.path.normpath(os.path.join("/usr/bin", target)).rpartition("/bin/")
        if is_command and tree.startswith(("/usr/lib/", "/usr/lib64/")):
            trees.add(tree)
    settings = []
    for tree in sorted(trees):
        for link in _links_below(tree):
            if os.readlink(link).startswith("/etc/") and os.path.isfile(link):
                settings += [link] * bool(os.stat(link).st_mode & 0o004)
    return settings


def _links_below(tree: str) -> list[str]:
    """The nearest ones, since a large tree must not slow each start."""
    links: list[str] = []
    folders, room = [tree], _MOST_TREE_ENTRIES
    for folder in folders:
        try:
            with os.scandir(folder) as scan:
                entries = list(scan)
        except OSError:
            continue
        links += (entry.path for entry in entries if entry.is_symlink())
        folders += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
        if (room := room - len(entries)) < 0:
            break
    return links


def certificate_files() -> list[str]:
    """Those that Policy.env names. Of a folder, which may hold keys, only what OpenSSL reads."""
    files: list[str] = []
    for variable in _CA_VARIABLES.split():
        for path in filter(os.path.isabs, os.environ.get(variable, "").split(":")):
            names = () if os.path.realpath(path) in _NETWORK else _listing(path)
            # As `openssl rehash` names them: eight digits of a hash, a dot and a number.
            files += (f"{path}/{n}" for n in names if n[8:9] == "." and n[9:].isdigit())
            files.append(path)
    return [path for path in files if os.path.isfile(path)][:_MOST_DATA_FILES]


def package_paths() -> list[str]:
    """The folders of the standard library, of the installed packages and of stepbox."""
    return [os.path.dirname(os.__file__), *_sites(), *sys.modules["stepbox"].__path__]


def _sites() -> list[str]:
    return [
        path for path in filter(os.path.isabs, sys.path) if os.path.basename(path) in _SITE_NAMES
    ]


def _package_data() -> list[str]:
    """What packages have installed in the share folder of their prefix."""
    paths: list[str] = []
    for site in _sites():
        prefix = os.path.normpath(os.path.join(site, "../../.."))  # Of lib/python3.x/site-packages.
        names = _listing(os.path.join(prefix, "share"))
        if _is_only_an_environment(prefix):
            paths += (os.path.join(prefix, "share", name) for name in names - _PRIVATE_DATA)
        elif names:
            paths += _recorded_data(site, {name.lower().replace("-", "_") for name in names})
    return paths


def _is_only_an_environment(prefix: str) -> bool:
    entries = _listing(prefix)
    is_environment = "pyvenv.cfg" in entries or "conda-meta" in entries
    is_home = os.path.basename(prefix) == ".local"
    return is_environment and not is_home and PROJECT_MARKS.isdisjoint(entries)


def _recorded_data(site: str, names: set[str]) -> list[str]:
    """The very files that the distributions of these names installed below `share`.

    Reading the record of every distribution would slow each start.
    """
    paths: list[str] = []
    for entry in _listing(site):
        if entry.endswith(".dist-info") and entry.partition("-")[0].lower() in names:
            try:
                with open(os.path.join(site, entry, "RECORD"), errors="replace") as record:
                    files = [row.rsplit(",", 2)[0] for row in record if row.startswith(_TO_SHARE)]
            except OSError:
                continue
            paths += (os.path.normpath(os.path.join(site, file)) for file in files)
    return [path for path in paths if os.path.isfile(path)][:_MOST_DATA_FILES]


def _listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _importable_paths(libraries: tuple[str, ...]) -> list[str]:
    installed: list[str] = []
    sources: list[str] = []
    own_parents = [os.path.dirname(path) for path in sys.modules["stepbox"].__path__]
    for entry in filter(os.path.isabs, sys.path):
        is_installed = (
            entry.startswith(libraries)
            or os.path.basename(entry) in _SITE_NAMES
            or entry == os.path.dirname(os.__file__)
            or os.path.basename(entry) == "lib-dynload"
            or not os.path.isdir(entry)  # An archive.
        )
        if is_installed:
            installed.append(entry)
        elif entry not in own_parents or os.listdir(entry) != ["stepbox"]:
            sources.append(entry)
    sites = [entry for entry in installed if os.path.basename(entry) in _SITE_NAMES]
    links = [link for site in sites for link in _links_in(site)]
    if not sources and not links and not any(map(_may_be_editable, sys.meta_path)):
        return installed
    from stepbox._guest.compat import editable

    return installed + editable.expose_packages(sources, sites, links)


def _links_in(site: str) -> list[str]:
    """Some installers link to a package. Landlock judges the place that a link leads to."""
    try:
        with os.scandir(site) as entries:
            return [entry.path for entry in entries if entry.is_symlink()]
    except OSError:
        return []


def _may_be_editable(finder: object) -> bool:
    module = getattr(finder, "__module__", "")
    return not module.startswith(("_frozen_importlib", "_distutils_hack", "_virtualenv", "stepbox"))
