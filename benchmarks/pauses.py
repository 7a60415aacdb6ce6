"""The shape of a run that mostly waits, which every library is given alike."""

STEPS = 5
PAUSE = 1.0
IDEAL = STEPS * PAUSE
