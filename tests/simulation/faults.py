"""What goes wrong around the engine. Each fault takes the world, and strikes at once."""


def _victim(world):
    """More often than not, one that holds a lease."""
    living = world.living()
    holders = [each for each in living if each.name in world.ledger.holders.values()]
    return world.random.choice([*living, *holders * 4])


def _span(world):
    return world.random.choice([0.05, 0.5, world.lease + 0.5, world.lease + 3.5])


def crash(world):
    _victim(world).end(has_crashed=True)


def close(world):
    world.close(_victim(world), grace=world.random.choice([0, 0.05, 5]))


def sigterm(world):
    process = _victim(world)
    if process.on_sigterm is not None:
        world.ledger.tell(f"{process} gets SIGTERM")
        process.start_thread(process.on_sigterm)
        process.is_stopping = True


def pause(world):
    process, seconds = _victim(world), _span(world)
    process.paused_until = max(process.paused_until, world.scheduler.now + seconds)
    process.absent_until = max(process.absent_until, process.paused_until)
    world.disturb(f"{process} is paused for {seconds} s", seconds)


def partition(world):
    process, seconds = _victim(world), _span(world)
    process.connection.cut_until = max(process.connection.cut_until, world.scheduler.now + seconds)
    process.absent_until = max(process.absent_until, process.connection.cut_until)
    world.disturb(f"{process} is cut off from the store for {seconds} s", seconds)


def outage(world):
    server, seconds = world.server, _span(world)
    server.down_until = max(server.down_until, world.scheduler.now + seconds)
    world.disturb(f"the store is down for {seconds} s", seconds)


def clock_jump(world):
    """A lease is a time on the store's clock, so a jump back makes a dead holder's last that much longer."""
    seconds = world.random.choice([-2, 2, 5, 3600, 400 * 86400])
    world.server.clock_offset += seconds
    world.setback += max(-seconds, 0)
    world.disturb(f"the store's clock jumps by {seconds} s")


def lost_answers(world):
    world.server.loses_answers = world.random.choice([0.03, 0.1, 0.3])


FAULTS = [crash, crash, close, sigterm, pause, partition, outage, clock_jump, lost_answers, lost_answers]
