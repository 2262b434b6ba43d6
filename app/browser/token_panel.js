// The token view as a Streamlit component. It answers a click by itself, and then tells the app.

const MILLISECONDS_BEFORE_TELLING = 120;

export default function ({ data, parentElement, setStateValue }) {
  const host = parentElement.querySelector(".host");
  const { about, content } = data;
  if (data.view) globalThis.forkpointView = data.view;
  if (host.drawn !== content) {
    let timer = null;
    let told = 0;
    // At once, but not for each repeat of a key that is held down.
    const tell = (position) => {
      const send = () => setStateValue("choice", { position, about, content, at: (told = Date.now()) });
      clearTimeout(timer);
      if (Date.now() - told > MILLISECONDS_BEFORE_TELLING) send();
      else timer = setTimeout(send, MILLISECONDS_BEFORE_TELLING);
    };
    const start = host.move === data.move ? host.view.selected : data.start;
    host.view = new TokenView(host, JSON.parse(globalThis.forkpointView), start, tell);
  } else if (host.move !== data.move) {
    host.view.show(data.start);
  }
  Object.assign(host, { drawn: content, move: data.move });
}
