const notice = document.getElementById("connection");
let version = '"none"';

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const fold of document.querySelectorAll("details[id]")) {
    const same = fresh.getElementById(fold.id);
    if (same) same.open = fold.open;
  }
  document.title = fresh.title;
  document.querySelector("main").replaceWith(fresh.querySelector("main"));
}

async function refresh() {
  try {
    const reply = await fetch(location.pathname, { headers: { "If-None-Match": version } });
    const body = await reply.text();
    if (reply.ok) {
      version = reply.headers.get("ETag");
      show(body);
    }
    notice.textContent = reply.status >= 400 ? body : "";
  } catch {
    notice.textContent = document.querySelector("main[data-finished]")
      ? ""
      : "The server no longer answers, so this page may be behind. “fedwarden report” gives the latest state.";
  }
}

async function poll() {
  const start = performance.now();
  if (!document.hidden) await refresh();
  // Drawing takes time from the training, so a slow page asks less often.
  setTimeout(poll, Math.max(2000, 4 * (performance.now() - start)));
}

poll();
