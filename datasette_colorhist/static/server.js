// HTTP requests, with the upload if there is one. A failure throws an error with a user-facing message.

async function sendRequest(url, upload, signal, read) {
  try {
    const posting = upload ? { method: "POST", body: new Blob([upload.bytes]) } : {};
    const response = await fetch(url, { ...posting, signal });
    return [response, await read(response)];
  } catch {
    throw new Error("The server could not be reached.");
  }
}

const createStatusError = (response) => new Error(`The server answered with status ${response.status}.`);

/** The page at a URL, which must have an element with the id `partId`. */
export async function fetchPage(url, partId, { upload, signal } = {}) {
  const [response, html] = await sendRequest(url, upload, signal, (response) => response.text());
  const page = new DOMParser().parseFromString(html, "text/html");
  if (!page.getElementById(partId)) throw createStatusError(response);
  return page;
}

export async function fetchFile(url, upload) {
  const [response, content] = await sendRequest(url, upload, null, (response) => response.blob());
  if (!response.ok) throw createStatusError(response);
  return new File([content], /filename="(.*)"/.exec(response.headers.get("content-disposition"))[1]);
}
