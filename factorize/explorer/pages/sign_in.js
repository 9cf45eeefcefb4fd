// The page that asks for the token. The token is sent by a request, so that it never stands in the address bar.

history.replaceState(null, "", location.pathname + location.hash);
document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const response = await fetch(`./?${new URLSearchParams(new FormData(event.target))}`).catch(() => null);
  if (response?.ok) {
    history.replaceState(null, "", new URL(response.url).pathname + location.hash); // the cookie is for that path
    return location.reload();
  }
  document.querySelector(".problem").textContent = response ? "That is not the token." : "The service does not answer.";
};
