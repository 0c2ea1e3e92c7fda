// What this tab keeps over a reload. It goes with the tab, and with the server's address.

const keyOf = (name) => `${location.pathname}${name}`;

export const recalled = (name) => JSON.parse(sessionStorage.getItem(keyOf(name)));

export function remember(name, value) {
  sessionStorage.setItem(keyOf(name), JSON.stringify(value));
}

// Puts `part.settings` back as they were, and keeps them when the page is left.
export function keepSettings(name, part) {
  const before = recalled(name);
  if (before) part.settings = before;
  addEventListener("pagehide", () => remember(name, part.settings));
}
