for (const card of document.querySelectorAll("button.card")) {
  card.addEventListener("click", () => {
    card.classList.toggle("chosen");
    const prices = [...document.querySelectorAll(".card.chosen")].map((each) => Number(each.dataset.price));
    document.getElementById("total").value = prices.reduce((sum, price) => sum + price, 0);
  });
}
