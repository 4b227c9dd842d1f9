"""The parts of a session's state. Each is code for the session, beside a model in plain values.

A model's value is never changed in place, so a checkpoint of the model is a shallow copy.
"""

import zlib

from rollback.locks import LOCKS, MAKE_LOCK

PRELUDE = """
import array, asyncio, concurrent.futures, fcntl, mmap, os, random, select, socket, sqlite3
import tempfile, threading, time, zlib
helper = concurrent.futures.ThreadPoolExecutor(1)
on_helper = lambda function, *arguments: helper.submit(function, *arguments).result(10)
on_helper(int)
"""


class Part:
    # The files that its state depends on.
    files = ()
    # A fork can look at it without touching what it shares with its parent.
    is_private = True

    def __init__(self, random):
        """`setup` is code, `initial` the model after it, and `observe` an expression."""

    def change(self, random, value):
        """Code that changes the part, and the model after it."""
        raise NotImplementedError

    def expect(self, value):
        """What `observe` gives."""
        return value


class Numbers(Part):
    """Small integers and thread ids, as would pass for locks."""

    initial = (0, 0)
    setup = """
ids = [os.getpid(), on_helper(threading.get_native_id)]
drawn = random.Random(0).choices([0, 1, 2, 32, *range(50), *ids * 8], k=20_000)
columns = [array.array(kind, [0, *drawn]) for kind in "iq"]
sums, total = [sum(column) for column in columns], 0
"""
    observe = "(total, *{sum(column) - was for column, was in zip(columns, sums)})"

    def change(self, random, value):
        add = random.randrange(1, 9)
        code = f"total += {add}\nfor column in columns: column[0] += {add}"
        return code, (value[0] + add, value[1] + add)


class ThreadState(Part):
    initial = 0
    setup = "own = threading.local()\non_helper(setattr, own, 'count', 0)"
    observe = "on_helper(getattr, own, 'count')"

    def change(self, random, value):
        return "on_helper(lambda: setattr(own, 'count', own.count + 1))", value + 1


class Locks(Part):
    """Who holds each: nobody, the main thread or the helper."""

    initial = dict.fromkeys([*LOCKS, "python"], "")
    setup = f"""{MAKE_LOCK}
class PythonLock:
    def __init__(self):
        self.lock = threading.RLock()
    take = lambda self: int(not self.lock.acquire(timeout=10))
    attempt = lambda self: int(not self.lock.acquire(blocking=False))
    give = lambda self: self.lock.release() or 0
locks = {{name: NativeLock(name) for name in {list(LOCKS)}}} | {{"python": PythonLock()}}
third = concurrent.futures.ThreadPoolExecutor(1)
def is_held(lock):
    return bool(lock.attempt() or lock.give())
"""
    observe = "third.submit(lambda: {name: is_held(one) for name, one in locks.items()}).result(10)"

    def change(self, random, value):
        name = random.choice(list(value))
        holder = value[name] or random.choice(["main", "helper"])
        action = f"locks[{name!r}].{'give' if value[name] else 'take'}"
        call = f"{action}()" if holder == "main" else f"on_helper({action})"
        return f"assert {call} == 0", value | {name: "" if value[name] else holder}

    def expect(self, value):
        return {name: bool(holder) for name, holder in value.items()}


class Database(Part):
    """The rows that are committed, and those that the connection sees."""

    files, is_private = ("rows.db",), False
    initial = ((), ())
    observe = "[n for n, in db.execute('select n from t order by rowid')]"

    def __init__(self, random):
        self.setup = f"""
db = sqlite3.connect('rows.db')
db.executescript('''pragma journal_mode={random.choice(["delete", "wal", "persist"])};
pragma synchronous=off; pragma cache_size=2; create table t(n, padding)''')
"""

    def change(self, random, value):
        committed, seen = value
        choice, number = random.randrange(5), random.randrange(1000)
        if choice == 0:
            return "db.rollback()", (committed, committed)
        if choice == 1 or len(seen) > 30:
            kept = seen[-3:]
            code = "db.execute('delete from t where rowid <= (select max(rowid) - 3 from t)')"
            return f"{code}\ndb.commit()\ndb.execute('vacuum')", (kept, kept)
        seen += (number,)
        code = f"db.execute('insert into t values({number}, randomblob(20000))')"
        return (code, (committed, seen)) if choice == 2 else (code + "\ndb.commit()", (seen, seen))

    def expect(self, value):
        return list(value[1])


class Writer(Part):
    """A thread that never rests. Its count agrees with its database and its log."""

    files, is_private = ("count.db", "count.log"), False
    initial = 0
    setup = """
counts = sqlite3.connect('count.db', check_same_thread=False)
counts.executescript('pragma synchronous=off; create table t(n); insert into t values(0)')
log, count, guard = open('count.log', 'wb', 0), 0, threading.Lock()
def write():
    global count
    while True:
        with guard:
            counts.execute('update t set n = n + 1')
            counts.commit()
            log.write(b'.')
            count += 1
        time.sleep(0.0005)
def disagreement():
    with guard:
        stored, = counts.execute('select n from t').fetchone()
        return abs(stored - count) + abs(os.fstat(log.fileno()).st_size - count)
threading.Thread(target=write, daemon=True).start()
"""
    observe = "disagreement()"

    def change(self, random, value):
        return "time.sleep(0.001)", 0


class Mappings(Part):
    files, is_private = ("mapped",), False
    initial = bytes(4)
    setup = """
with open('mapped', 'w+b') as file:
    file.truncate(4 * 4096)
    maps = [mmap.mmap(file.fileno(), 0), mmap.mmap(-1, 4 * 4096)]
"""
    observe = "[*(each[::4096] for each in maps)]"

    def change(self, random, value):
        page, byte = random.randrange(4), random.randrange(256)
        changed = value[:page] + bytes([byte]) + value[page + 1 :]
        return f"for each in maps: each[{page * 4096}] = {byte}", changed

    def expect(self, value):
        return [value, value]


class OpenFiles(Part):
    """Content and offset: of a file and its dup, and of one with no name and a high number."""

    files, is_private = ("open.bin", "tmp", "#"), False
    initial = (b"", 0, False)
    setup = """
low = os.open('open.bin', os.O_RDWR | os.O_CREAT)
with tempfile.TemporaryFile() as file:
    high, nameless = (fcntl.fcntl(each, fcntl.F_DUPFD, 400) for each in (low, file))
def is_locked():
    with open('open.bin') as other:
        try:
            return bool(fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB))
        except BlockingIOError:
            return True
"""
    observe = (
        "[(zlib.crc32(os.pread(fd, 1 << 20, 0)), os.lseek(fd, 0, 1))"
        " for fd in (low, high, nameless)], is_locked()"
    )

    def change(self, random, value):
        content, offset, is_locked = value
        choice, both = random.randrange(6), "for fd in (high, nameless):"
        if choice == 0:
            code = f"fcntl.flock(high, fcntl.{'LOCK_UN' if is_locked else 'LOCK_EX'})"
            return code, (content, offset, not is_locked)
        if choice == 1 or len(content) > 600_000:
            size = len(content) // 3
            return f"{both} os.ftruncate(fd, {size}); os.lseek(fd, 0, 0)", (
                content[:size],
                0,
                is_locked,
            )
        piece, times = random.randbytes(4), random.choice([1, 100, 70_000])
        start = random.randint(0, len(content))
        end = start + 4 * times
        code = f"{both} os.lseek(fd, {start}, 0); os.write(fd, {piece} * {times})"
        return code, (content[:start] + piece * times + content[end:], end, is_locked)

    def expect(self, value):
        return [(zlib.crc32(value[0]), value[1])] * 3, value[2]


class Streams(Part):
    """What waits in a pipe, a socket pair and an eventfd, and whether an epoll watches them."""

    initial = (b"", True)
    setup = """
pipe, pair, event, poller = os.pipe(), socket.socketpair(), os.eventfd(0), select.epoll()
readers = [pipe[0], pair[0].fileno(), event]
for fd in readers: poller.register(fd, select.EPOLLIN)
def send(data):
    os.write(pipe[1], data), pair[1].send(data), os.eventfd_write(event, len(data))
def receive():
    return os.read(pipe[0], 999), pair[0].recv(999), os.eventfd_read(event)
"""
    observe = "len(select.select(readers, [], [], 0)[0]), len(poller.poll(0))"

    def change(self, random, value):
        waiting, is_watched = value
        choice = random.randrange(4)
        if choice == 0:
            action = "unregister(fd)" if is_watched else "register(fd, select.EPOLLIN)"
            return f"for fd in readers: poller.{action}", (waiting, not is_watched)
        if waiting and (choice == 1 or len(waiting) > 99):
            return f"assert receive() == {waiting, waiting, len(waiting)}", (b"", is_watched)
        data = random.randbytes(3)
        return f"send({data})", (waiting + data, is_watched)

    def expect(self, value):
        return 3 * bool(value[0]), 3 * (bool(value[0]) and value[1])


class EventLoop(Part):
    """A thread in asyncio.run, whose connection the steps replace."""

    initial = 0
    setup = """
started = concurrent.futures.Future()
async def serve():
    started.set_result(asyncio.get_running_loop())
    await asyncio.Future()
threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
on_loop = lambda work: asyncio.run_coroutine_threadsafe(work, started.result(10)).result(10)
async def connect(number):
    global line, far
    if number:
        started.result().remove_reader(far), line.close(), far.close()
    line, far = socket.socketpair()
    line.settimeout(10)
    started.result().add_reader(far, lambda: far.send(far.recv(1) * number + b'!'))
on_loop(connect(0))
"""
    observe = "line.send(b'.') and len(line.recv(999)) - 1"

    def change(self, random, value):
        number = random.randrange(1, 99)
        return f"on_loop(connect({number}))", number


class ClosedFiles(Part):
    """Only these stay as a stopped step left them, unless the rollback covers all files."""

    NAMES = ("closed/a", "closed/b", "closed/c/d", "closed/c/e")
    files, is_private = ("closed",), False
    initial = dict.fromkeys(NAMES[:2], b"first" * 60_000)
    setup = f"""
def put(path, data):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, 'wb') as file: file.write(data)
def digest(path):
    with open(path, 'rb') as file: return zlib.crc32(file.read())
for path in {NAMES[:2]}: put(path, b'first' * 60_000)
"""
    observe = f"{{path: digest(path) for path in {NAMES} if os.path.exists(path)}}"

    def change(self, random, value):
        one, other = random.sample(self.NAMES, 2)
        rest = {path: data for path, data in value.items() if path != one}
        choice = random.randrange(4) if one in value else 0
        if choice == 2:
            return f"os.remove({one!r})\ntry: os.rmdir('closed/c')\nexcept OSError: pass", rest
        if choice == 3:
            code = f"os.makedirs(os.path.dirname({other!r}), exist_ok=True)"
            return f"{code}\nos.replace({one!r}, {other!r})", rest | {other: value[one]}
        piece, times = random.randbytes(5), random.choice([1, 60_000])
        return f"put({one!r}, {piece} * {times})", rest | {one: piece * times}

    def expect(self, value):
        return {path: zlib.crc32(data) for path, data in value.items()}


PARTS = {
    part.__name__: part
    for part in (
        *(Numbers, ThreadState, Locks, Database, Writer),
        *(Mappings, OpenFiles, Streams, EventLoop, ClosedFiles),
    )
}
