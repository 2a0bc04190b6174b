import subprocess
import sys

INTERRUPTED_IN_A_FINALISER = """
import signal, time
from fedwarden.cli.main import app, main

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

@app.command()
def work():
    Finalised()
    for _ in range(3000):
        time.sleep(0.01)

main()
"""


def test_ctrl_c_stops_a_command_even_if_it_lands_in_a_finaliser():
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED_IN_A_FINALISER, "work"], capture_output=True)
    assert (ended.returncode, ended.stderr) == (130, b"")
