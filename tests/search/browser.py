"""Takes the steps on its standard input in Chromium, and prints what they show.

open URL; click SELECTOR; type TEXT (at the end of the box, and then Enter); back; show EXPRESSION;
device WIDTH light|dark
"""

import json
import os
import subprocess
import sys
import time

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --user-data-dir=browser --remote-debugging-pipe"""


class Browser:
    def __init__(self):
        flags = [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        flags += ["--no-sandbox"] * (os.getuid() == 0)
        # It reads calls from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'HOME=$PWD exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.calls, self.session = 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)

    def send(self, method, **params):
        self.calls += 1
        call = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(call).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            message = b""
            while (byte := self.process.stdout.read(1)) != b"\0":
                assert byte, "the browser has ended"
                message += byte
            if (answer := json.loads(message)).get("id") == self.calls:
                return answer

    def call(self, method, **params):
        answer = self.send(method, **params)
        assert "result" in answer, answer
        return answer["result"]

    def value(self, expression):
        """None while one page gives way to the next."""
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return answer.get("result", {}).get("result", {}).get("value")

    def leave(self, step, argument):
        before = self.value("location.href")
        step(argument)
        for _ in range(900):
            if self.value(f"location.href != {json.dumps(before)} && document.readyState == 'complete'"):
                return
            time.sleep(0.1)
        sys.exit(f"the browser is still at {before}")

    def open(self, url):
        self.call("Page.navigate", url=url)

    def click(self, selector):
        box = self.value(f"document.querySelector({json.dumps(selector)}).getClientRects()[0].toJSON()")
        place = {"x": box["x"] + box["width"] * 0.7, "y": box["y"] + box["height"] / 2}
        for kind in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def type(self, text):
        self.click("input")
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r", windowsVirtualKeyCode=13)

    def device(self, argument):
        width, scheme = argument.split()
        screen = {"width": int(width), "height": 800, "deviceScaleFactor": 1, "mobile": int(width) < 600}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def back(self, _):
        history = self.call("Page.getNavigationHistory")
        self.call(
            "Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"]
        )


browser = Browser()
for line in filter(str.strip, sys.stdin):
    name, _, argument = line.strip().partition(" ")
    if name == "show":
        print(browser.value(argument))
    elif name == "device":
        browser.device(argument)
    else:
        browser.leave(getattr(browser, name), argument)
browser.process.stdin.close()
browser.process.wait()
